"""Making a call: in a worker process, under another interpreter, or in this process."""
