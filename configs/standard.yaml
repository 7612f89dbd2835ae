description: The whole catalog, with the weights of milabench's published table and 0 for the rest.
select: "*"
