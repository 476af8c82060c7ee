"""Work on Dask collections and clusters. Dask is imported only once the user has passed one."""
