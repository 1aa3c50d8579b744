"""HTML, Markdown and LaTeX renderings of results."""
