# The start of every kit. It installs the orch that the kit carries, once, and hands over to it.
# It needs only POSIX sh, tar, gzip and coreutils. `cpu`, `pythons` and `need_kib` are set above.
set -eu
kit=$0

fail() {
    printf 'Error: %s\n' "$2" >&2
    exit "$1"
}

usage() {
    cat <<END
Usage: sh $kit [COMMAND] [OPTIONS]

  load   Check this kit, install it and load its images. This is the default.
  run    Run its plan, and pack the result to send back. Try --rehearse first.

Each takes --help. Any other command, such as doctor or report, goes to the kit's own orch.
Nothing needs root or a network. All files go under --base DIR: by default \$ORCH_BASE, or ~/.local/share/orch.
END
}

find_base() {
    base=${ORCH_BASE:-${MILABENCH_BASE:-${XDG_DATA_HOME:-${HOME:-$PWD}/.local/share}/orch}}
    previous=
    for word do
        case $previous in --base) base=$word ;; esac
        case $word in --base=*) base=${word#--base=} ;; esac
        previous=$word
    done
    case $base in
        /*) ;;
        "~/"*) base=$HOME/${base#??} ;;
        *) base=$PWD/$base ;;
    esac
}

check_kit() {
    echo "Checking $kit" >&2
    found=$(head -c $(($(wc -c <"$kit") - 1536)) <"$kit" | sha256sum)
    [ "${found%% *}" = "$sum" ] || fail 2 "$kit is damaged or altered: it doesn't match its checksum. $again"
    export ORCH_CHECKED_KIT="$sum"
}

check_machine() {
    [ "$(uname -sm)" = "Linux $cpu" ] ||
        fail 3 "This kit is for Linux on $cpu, not $(uname -sm). Ask for one made with another --platform."
    mkdir -p "$base/cache/building" "$base/kits" 2>/dev/null && [ -w "$base/kits" ] ||
        fail 3 "This user can't write to $base. Choose another --base."
    free_kib=$(df -Pk "$base" | sed -n '2s/.* \([0-9][0-9]*\)  *[0-9-][0-9]*%\{0,1\} .*/\1/p')
    [ "${free_kib:-$need_kib}" -ge "$need_kib" ] ||
        fail 3 "orch needs $((need_kib / 1024)) MiB, and $base has $((free_kib / 1024)) MiB free. Choose another --base."
}

find_python() {
    for candidate in "$scratch/python/bin/python3" python3 $(printf 'python%s ' $pythons); do
        release=$("$candidate" -I -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null) || continue
        case " $pythons " in *" $release "*)
            python=$("$candidate" -I -c 'import sys; print(sys.executable)')
            return ;;
        esac
    done
    fail 3 "This kit needs Python on the PATH, one of: $pythons. It carries none that runs here. Install one, or ask for a kit made with --python."
}

# Everything is made in a scratch folder and then moved, so that an interruption leaves nothing half-made.
install_orch() {
    echo "Installing the kit's orch in $home" >&2
    trap 'rm -rf "${scratch:-}"' EXIT
    trap 'exit 129' HUP; trap 'exit 130' INT; trap 'exit 143' TERM
    scratch=$(mktemp -d "$base/cache/building/kit-XXXXXX")
    scratch=$(cd "$scratch" && pwd -P)  # as Python will spell it
    tar -xof - -C "$scratch" wheels $python_member <"$kit"
    [ -z "$python_member" ] || tar -xzof - -C "$scratch" <"$scratch/$python_member"
    find_python
    for wheel in "$scratch"/wheels/uv-*.whl; do "$python" -I -m zipfile -e "$wheel" "$scratch/uv"; done
    mv "$scratch"/uv/*.data/scripts/uv "$scratch/uv/program"
    chmod +x "$scratch/uv/program"
    case $python in "$scratch"/*) ;; *)
        rm -rf "$scratch/python"
        uv venv --python "$python" python ;;
    esac
    uv pip install --python python/bin/python3 --break-system-packages --no-index --find-links wheels orch-bench
    mkdir -p "$home"
    if [ ! -x "$home/python/bin/python3" ]; then  # else another shell was quicker
        rm -rf "$home/python"
        mv "$scratch/python" "$home/python"
    fi
    rm -rf "$scratch"
    trap - EXIT HUP INT TERM
}

# With none of this site's settings: they name indexes that are out of reach.
uv() {
    (cd "$scratch" && env -i PATH="$PATH" HOME="$scratch" LD_LIBRARY_PATH="${LD_LIBRARY_PATH:-}" \
        uv/program "$@" --quiet --offline --no-config --cache-dir cache) ||
        fail 3 "orch could not be installed; the cause is above. It needs glibc 2.28 or later."
}

debug=
[ "${1:-}" != --debug ] || { debug=$1; shift; }
case ${1:-} in
    help | -h | --help) usage; exit 0 ;;
    load | run) action=$1; shift; set -- bundle "$action" "$kit" "$@" ;;
    doctor) shift; set -- doctor --quick "$@" ;; # the full one builds an image, which needs a network
    --version | [a-z]*) ;;
    *) set -- bundle load "$kit" "$@" ;;
esac
find_base "$@"
again="Copy it again, in binary mode, or ask for it again. Nothing was loaded."
sum=$(tail -c 1536 <"$kit" | LC_ALL=C tr -cd '0-9a-f')
[ ${#sum} = 64 ] || fail 2 "$kit is cut off or altered: it doesn't end with its checksum. $again"
home=$base/kits/$(printf %.12s "$sum")
if [ ! -x "$home/python/bin/python3" ]; then
    [ "${ORCH_CHECKED_KIT:-}" = "$sum" ] || check_kit
    check_machine
    install_orch
fi
export ORCH_BASE="$base"
exec "$home/python/bin/python3" -I -m orchestrator $debug "$@"
