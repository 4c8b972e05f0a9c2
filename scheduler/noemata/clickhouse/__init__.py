"""The only package that talks to ClickHouse's client libraries."""
