"""Live scoring over HTTP: the coordinator's service, a party's, and the links between them."""
