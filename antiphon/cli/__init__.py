"""The `antiphon` command and its subcommands."""
