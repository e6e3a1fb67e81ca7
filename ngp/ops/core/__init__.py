"""What all operations stand on: the choice of backend, operators, autograd and the self test."""
