"""The report: one HTML file that needs no network. Described in docs/results.md.

To add a section, write a template in templates/ and include it in page.html. It is given `section`,
`evaluation` and `measurement`. Data from the store goes on `Section` as a cached property. The
Content-Security-Policy forbids inline styles and handlers, so those go in static/."""
