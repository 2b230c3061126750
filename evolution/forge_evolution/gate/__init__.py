"""The check of a pull request: its targets, judged by the base commit's judge."""
