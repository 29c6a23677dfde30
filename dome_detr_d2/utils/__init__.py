"""The process and its hardware: devices, precision, threads and memory."""
