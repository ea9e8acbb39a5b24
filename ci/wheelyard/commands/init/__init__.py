"""`wheelyard init`: adopts the project in a folder."""
