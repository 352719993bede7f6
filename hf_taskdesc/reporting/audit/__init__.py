"""An audit's files → what it prints, its page and its Markdown summary."""
