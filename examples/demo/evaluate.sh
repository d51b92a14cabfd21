# Pretends to be a job that mostly waits for its data, on any GPU.
sleep 1.5
