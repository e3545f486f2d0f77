"""Pool sandboxes for ordinary software: forks, wider grants and the private view."""
