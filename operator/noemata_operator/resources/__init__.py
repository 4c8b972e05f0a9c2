"""The custom resources: their fields, and the CRDs that are generated from them."""
