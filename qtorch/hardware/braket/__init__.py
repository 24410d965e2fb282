"""Amazon Braket: the connection, the task journal and the spending cap."""
