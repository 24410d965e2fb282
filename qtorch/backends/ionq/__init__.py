"""IonQ on Amazon Braket: planning, cost, the task journal and the emulator."""
