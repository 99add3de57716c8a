"""From events to tables, columns and their states, and the page that shows them."""
