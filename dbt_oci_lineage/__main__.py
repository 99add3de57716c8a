from dbt_oci_lineage.cli.entry import main

main()
