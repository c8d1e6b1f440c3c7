"""BBF: Bigger, Better, Faster."""
