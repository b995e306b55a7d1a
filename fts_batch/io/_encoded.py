"""Text columns that are held as dictionaries on their way through, though their file says that they are plain."""

import pyarrow as pa

_DECLARED = b"fts_batch.declared_type"


def encoded_field(field: pa.Field) -> pa.Field:
    """A text column's field as a dictionary that remembers its type."""
    declared = b"string" if field.type == pa.string() else b"large_string"
    metadata = (field.metadata or {}) | {_DECLARED: declared}
    return field.with_type(pa.dictionary(pa.int32(), pa.string())).with_metadata(metadata)


def is_encoded(field: pa.Field) -> bool:
    return _DECLARED in (field.metadata or {})


def declared_schema(schema: pa.Schema) -> pa.Schema:
    """The types that a reader of the output must see."""
    return pa.schema([_declared(field) if is_encoded(field) else field for field in schema], schema.metadata)


def _declared(field: pa.Field) -> pa.Field:
    metadata = field.metadata
    return pa.field(field.name, metadata.pop(_DECLARED).decode(), field.nullable, metadata or None)
