"""CSV files and workbooks, read as people save them and written safely."""
