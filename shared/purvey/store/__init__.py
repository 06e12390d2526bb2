"""Tables, migrations, and the queries of each subject."""
