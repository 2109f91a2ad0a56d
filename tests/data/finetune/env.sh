# It needs bash, as a virtual environment's own scripts may.
sizes=(8 32)
export HIDDEN=${sizes[1]} HF_HOME=${OUTPUT:=/output}/hf OUTPUT
