"""The routes and headers of a provider's gateway."""

LOG_PATH = "/v1/tasks/{task}/log"
RESULT_PATH = "/v1/tasks/{task}/result"

# "true" when the log has no byte after those of this answer, and never will.
LOG_COMPLETE_HEADER = "Gpuyard-Log-Complete"
