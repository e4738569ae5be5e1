"""The Python interface: the only place that joins the other packages."""
