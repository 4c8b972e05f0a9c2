"""`init` and `config`: the questions, and the files that they leave."""
