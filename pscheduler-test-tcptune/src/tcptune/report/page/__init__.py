"""Results as one HTML file with charts, which works offline. `render.render_page` makes it."""
