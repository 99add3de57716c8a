# To publish, fill in the two ids. docs/oci-setup.md says where to find them.
# catalog_id: ocid1.datacatalog.oc1.iad.aaaa...
# data_asset_key: 1a2b3c4d-...

targets:
  oracle:
    # One name for a table, whichever of the database's services built it.
    rename:
      - from: '^([^.]+?)_(high|medium|low|tp|tpurgent)\.'
        to: '\1.'
