"""The file store: revisions, state payloads and the schema record."""
