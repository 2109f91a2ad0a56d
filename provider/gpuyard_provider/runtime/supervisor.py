"""The first process of a job that runs under a shell. It needs only a POSIX sh."""

# In place of the program: bash if the image has it, or else sh.
DEFAULT_SHELL = ""
# The exit code of a job that left in good order on SIGTERM. It has not finished, and it was not killed.
STOPPED = 15

# Runs its arguments with stderr joined to stdout, so that lines keep their order, as on a terminal.
#
# A shell does not pass a signal on, and its death would end the container before the program had saved
# anything. This one signals the shells under it and the programs that they started, and waits for those.
# A program's own children are spared: PyTorch raises in the main process when a loader's worker is killed.
# So are the filters that its last words must pass, which end when their input does.
#
# A shell starts a background job with SIGINT ignored, which env can undo. It sets no variable before the
# job has started, as the job may have one of that name.
SUPERVISE = r"""
exec 2>&1
gather() {
  for status in /proc/[0-9]*/stat; do
    { read -r line <"$status"; } 2>/dev/null || continue
    set -- "$1" "${line%% *}" ${line##*) }
    if [ "$4" = "$1" ] && ! is_filter "$2"; then
      stopping="$stopping $2"
      if is_shell "$2"; then gather "$2"; elif catches_term "$2"; then caught=yes; fi
    fi
  done
}
catches_term() {
  while read -r key mask; do
    if [ "$key" = SigCgt: ]; then [ $((0x${mask#"${mask%????}"} & 0x4000)) != 0 ]; return; fi
  done 2>/dev/null <"/proc/$1/status"
  return 1
}
is_filter() {
  for name in tee cat grep sed awk gawk mawk tr cut ts tail gzip; do
    case $line in *" ($name) "*) [ -p "/proc/$1/fd/0" ]; return ;; esac
  done
  return 1
}
is_shell() {
  for name in sh bash dash zsh; do
    case $line in *" ($name) "*) return 0 ;; esac
    for folder in /bin /usr/bin /usr/local/bin; do
      if [ "/proc/$1/exe" -ef "$folder/$name" ]; then return 0; fi
    done
  done
  return 1
}
is_alive() {
  { read -r line <"/proc/$1/stat"; } 2>/dev/null || return 1
  case ${line##*) } in Z*) return 1 ;; esac
}
find_orphan() {
  for status in /proc/[0-9]*/stat; do
    { read -r line <"$status"; } 2>/dev/null || continue
    set -- "${line%% *}" ${line##*) }
    if [ "$3" = 1 ] && [ "$2" != Z ] && [ "$1" != $$ ]; then return 0; fi
  done
  return 1
}
trap 'GPUYARD_SIGNALLED=yes' TERM
if [ -z "$1" ]; then
  shift
  if command -v bash >/dev/null; then set -- bash "$@"; else set -- /bin/sh "$@"; fi
elif ! command -v "$1" >/dev/null; then
  echo "gpuyard: the image has no $1"
  exit 127
fi
if /usr/bin/env --default-signal=INT /usr/bin/env >/dev/null 2>&1; then
  set -- /usr/bin/env --default-signal=INT,QUIT "$@"
fi
"$@" &
job=$!
if [ -z "$GPUYARD_SIGNALLED" ]; then wait "$job" 2>/dev/null; code=$?; fi
if [ -n "$GPUYARD_SIGNALLED" ]; then
  trap '' TERM
  stopping= caught=
  gather $$
  kill -TERM $stopping 2>/dev/null
  wait "$job" 2>/dev/null; code=$?
  for pid in $stopping; do
    while is_alive "$pid"; do sleep 0.1; done
  done
  case $code$caught in 0 | 0yes | 143yes) code=15 ;; esac
fi
# The tee of `exec > >(tee log)` outlives its shell by a moment.
for pause in 0.02 0.03 0.05 0.1 0.3 0.5 1; do
  find_orphan || exit "$code"
  sleep $pause 2>/dev/null
done
if [ "$code" = 0 ] && [ -z "$GPUYARD_SIGNALLED" ] && find_orphan; then
  line=${line#*(}
  echo "gpuyard: ${line%)*} still ran in the background, and ends with the job. Add \`wait\` to let it finish"
fi
exit "$code"
"""
