# Only a target that has the two ids publishes. docs/reference/oci-setup.md says where to find them.
targets:
  oracle:
    # catalog_id: ocid1.datacatalog.oc1.iad.aaaa...
    # data_asset_key: 1a2b3c4d-...
    send: changes
    # One name for a table, whichever of the database's services built it.
    rename:
      - from: '^([^.]+?)_(high|medium|low|tp|tpurgent)\.'
        to: '\1.'
