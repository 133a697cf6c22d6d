"""One folder for each way to train, each with a party's side and a server's."""
