"""The scripts. $1 is a path that begins with "./", since Kubernetes drops an empty argument."""

from plugins.workspaces import MOUNT_PATH

DRAFT_PREFIX = ".resman-upload-"
MISSING, LINK, NOT_A_FILE, IN_THE_WAY, COMPLAINED = 10, 11, 12, 13, 14  # exit codes
SEEK_BYTES = 64 * 1024

START = f"""
set -e; umask 0; export LC_ALL=C; cd {MOUNT_PATH}
hand_over() {{ sh -c "$hand_over" sh "$@"; }}
"""
# Enters the path's folder, and leaves its last part in $name.
ENTER = f"""
name=${{1#./}}
while [ "$name" != "${{name#*/}}" ]; do
    part=./${{name%%/*}}; name=${{name#*/}}
    [ ! -L "$part" ] || exit {LINK}
    [ -e "$part" ] || exit {MISSING}
    [ -d "$part" ] || exit {NOT_A_FILE}
    cd -P "$part" || exit 1
done
name=./$name
"""
FIND = f"""{ENTER}
[ ! -L "$name" ] || exit {LINK}
[ -e "$name" ] || exit {MISSING}
"""

# A helper that was killed has left its draft. One that is open to others was removed, and made again by Docker as it
# wrote the last of a broken upload.
REMOVE_OLD_DRAFTS = f"""
find . -maxdepth 1 -name '{DRAFT_PREFIX}*' \\( -mtime +0 -o -perm -005 \\) -exec rm -rf {{}} + 2> /dev/null || true
"""
# Where all uploads pass through one container, the arguments of its processes name every draft that is in use.
# The shell itself compares them, since grep would find its own.
REMOVE_UNUSED_DRAFTS = f"""
for old in {DRAFT_PREFIX}*; do
    [ -e "$old" ] || continue
    case $(cat /proc/[0-9]*/cmdline 2> /dev/null | tr '\\0' ' ') in *" $old "*) ;; *) rm -rf "$old" || true; esac
done
"""
# An upload is a tar that is unpacked in the folder $2, its draft, once the script has said that it is ready.
DRAFT = f"""
draft={MOUNT_PATH}/$2
trap 'rm -rf $draft' EXIT; mkdir -m 700 $draft; mkdir $draft/tree; : > $draft/begun
echo ready
"""
# Older clusters cannot close stdin, so the tar comes in pieces, each after its size. A size of 0 says that it is whole.
RECEIVE = f"""{DRAFT}
while read -r size && [ "$size" != abandoned ]; do
    [ "$size" != 0 ] || {{ : > $draft/whole; break; }}
    dd bs="$size" count=1 iflag=fullblock 2> /dev/null
done | {{
    tar xopf - -C $draft 2> $draft/errors || {{ cat > /dev/null; head -n 3 $draft/errors >&2; exit 1; }}
    cat > /dev/null
}}
[ -e $draft/whole ] || exit 1
"""
# For a runtime that unpacks the tar itself.
AWAIT = f"""{DRAFT}
read -r size; [ "$size" = 0 ] || exit 1
"""

# What comes before the upload of one file.
CHECK_FILE = f"""
({FIND} [ -f "$name" ] || exit {NOT_A_FILE}) || {{ code=$?; [ $code = {MISSING} ] || exit $code; }}
"""

# $2 is the first byte, or negative for the last ones, and $3 the end. This prints the size, and then whole blocks.
READ = f"""{FIND}
[ -f "$name" ] || exit {NOT_A_FILE}
exec < "$name"
size=$(stat -L -c %s /proc/self/fd/0); echo $size
first=$(($2 >= 0 ? $2 : (size + $2 > 0 ? size + $2 : 0))); end=$(($3 < size ? $3 : size))
skip=$((first / {SEEK_BYTES}))
[ $first -ge $end ] || dd bs={SEEK_BYTES} skip=$skip count=$((end / {SEEK_BYTES} + 1 - skip))
"""

# The paths come as an upload's tar does, each ended by a NUL.
DELETE = """
echo ready
while read -r size && [ "$size" != 0 ]; do dd bs="$size" count=1 iflag=fullblock 2> /dev/null; done |
    xargs -0 -r sh -c 'rm -f "$@"; rmdir "$@"; true' sh 2> /dev/null
"""

# A name may hold a line break, but never two slashes.
LIST_FILES = f"""{FIND}
find "$name" -type f -exec stat -c '%s %Y %n//' {{}} + 2> /dev/null || true
"""

# $2 ends each record, and $3 is the depth. Of the two kinds of stat, only GNU's can be told not to quote.
LIST = f"""{FIND}
export QUOTING_STYLE=literal; format="%f %s %Y %n//%N$2"
if [ -d "$name" ]; then
    cd -P "$name"; [ -r . ] || ls; echo folder
    find . -mindepth 1 -maxdepth "$3" -exec stat -c "$format" {{}} + 2> /dev/null || true
else
    echo other; stat -c "$format" "$name"
fi
"""

# Prints what tar leaves out, each name after a letter for the cause, and then an empty name.
SURVEY = f"""{ENTER}
[ -L "$name" ] || [ -e "$name" ] || exit {MISSING}
echo ready
find "$name" \\( -type s -o -type f ! -perm -004 -o -type d ! -perm -005 \\) -exec sh -c '
    for each; do
        if [ -S "$each" ]; then printf "s%s\\0" "$each"
        elif [ -e "$each" ] && {{ [ ! -r "$each" ] || {{ [ -d "$each" ] && [ ! -x "$each" ]; }}; }}; then
            printf "r%s\\0" "$each"
        fi
    done' sh {{}} + 2> /dev/null || true
printf '\\0'
"""
# Further arguments are patterns of files to leave out, as formats for printf. BusyBox may lack --exclude, so the rest
# then comes as several tars, up to one that ends early. Of tar's complaints, stderr gets each cause once.
PACK = f"""{SURVEY}
shift
for each; do shift; each=$(printf "$each/"); set -- "$@" ! -path "${{each%/}}"; done
pack() {{
    [ $# != 0 ] || {{ tar cf - "$name"; return; }}
    find "$name" "$@" -print0 | xargs -0 -r sh -c '
        said=$(tar cf - --no-recursion "$@" 2>&1 >&3) && exit
        printf "%s\\n" "$said" >&2
        case $said in *"previous errors") ;; *) exit 255; esac' sh
}}
exec 3>&1
join_lines() {{ sed -e :a -e '$!N; /\\n[a-z]*: /!s/\\n/ /; ta' -e 'P; D'; }}  # a name may hold a line break
causes=$(pack "$@" 2>&1 >&3 | join_lines | sed 's/.*: //' | sort -u)
[ -z "$causes" ] || {{ echo "$causes" >&2; exit {COMPLAINED}; }}
"""

# The draft has the files in `tree` and `links.tar`, and the folders' modes and times in `folders.tar` and `mode-*`.
MERGE = f"""
tree=$draft/tree
refuse() {{ printf %s "${{2#./}}"; exit $1; }}
fail() {{ printf %s "$1" >&2; exit 1; }}
check() {{
    [ -x "$1" ] && {{ [ -w "$1" ] || [ -O "$1" ]; }} || fail "'${{1#./}}' is a folder that is closed to uploads"
    printf '%s\\0' "$1" >> $draft/merged
    for new in "$tree/$1"/* "$tree/$1"/.[!.]* "$tree/$1"/..?*; do
        old=${{new#$tree/}}
        if [ -L "$new" ] || [ -f "$new" ]; then [ -L "$old" ] || [ ! -d "$old" ] || refuse {IN_THE_WAY} "$old"
        elif [ ! -d "$new" ]; then continue
        elif [ -L "$old" ]; then refuse {LINK} "$old"
        elif [ -d "$old" ]; then check "$old"
        elif [ -e "$old" ]; then refuse {IN_THE_WAY} "$old"
        fi
    done
}}
# A folder that the workspace lacks arrives by one rename.
move() {{
    local folder="$1"; shift
    [ -w "$folder" ] || chmod u+w "$folder" || return
    for new in "$tree/$folder"/* "$tree/$folder"/.[!.]* "$tree/$folder"/..?*; do
        old=${{new#$tree/}}
        if [ ! -L "$new" ] && [ -d "$new" ] && [ -d "$old" ]; then
            [ ! -L "$old" ] || refuse {LINK} "$old"
            move "$old" || return
        elif [ -L "$new" ] || [ -e "$new" ]; then
            [ ! -L "$old" ] || [ -f "$old" ] || rm -f "$old"  # BusyBox's mv stumbles over a loop
            set -- "$@" "$new"
            [ $# -lt 100 ] || {{ mv -f "$@" "$folder/" || return; set --; }}
        fi
    done
    [ $# = 0 ] || mv -f "$@" "$folder/"
}}
[ -e $draft/begun ] || fail "a job deleted the upload before it was whole"
[ ! -e $draft/links.tar ] || tar xopf $draft/links.tar -C $draft
check .
xargs -0 sh -c 'find "$@" -maxdepth 0 -perm -777 ! -name . -print0' sh < $draft/merged > $draft/open
top=$(stat -c %u:%g .)
hand_over $tree
move . 2> /dev/null || move . 2> /dev/null || move .  # another upload may just have made one of the folders
tar xopf $draft/folders.tar 2> /dev/null || true  # another user's folder keeps its mode
for list in $draft/mode-*; do  # BusyBox's tar changes a mode only for root
    [ ! -f $list ] || [ -O / ] || xargs -0 chmod ${{list##*-}} < $list 2> /dev/null || true
done
xargs -0 -r chmod a+rwx < $draft/open 2> /dev/null || true
cat $draft/merged $draft/mode-* 2> /dev/null | xargs -0 sh -c 'set -- "$@" -maxdepth 0; '"$hand_over" sh
[ $(stat -c %u:%g .) = $top ] || hand_over .  # the job's user has only now become known
"""
