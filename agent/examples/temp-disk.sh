#!/bin/sh
# Keeps a folder of the temp disk through a Redeploy, which gives the VM an empty one.
# Usage: temp-disk.sh save|restore FOLDER ARCHIVE
# Nothing may write to FOLDER from `save` until `restore`. Keep ARCHIVE on a managed disk.
set -eu
umask 077
folder=$2
archive=$3
# This file is lost with the old disk, which shows that the disk is new. An empty folder would not
# show that, since a boot may put files on the new disk.
mark=.forewarn-saved

disk_is_new() {
    [ -f "$archive" ] && [ ! -e "$folder/$mark" ]
}

case $1 in
save)
    [ "$FOREWARN_EVENT_TYPE" = Redeploy ] && [ -d "$folder" ] || exit 0
    # A drain can run again after the move. The new disk must not replace the copy.
    if disk_is_new; then exit 0; fi
    touch "$folder/$mark"
    tar --create --file "$archive.partial" --directory "$folder" --exclude "./$mark" .
    sync "$archive.partial" "$folder"
    mv "$archive.partial" "$archive"
    sync "$(dirname "$archive")"
    ;;
restore)
    # After a cancelled Redeploy the folder is still there, and is newer than the copy.
    if disk_is_new; then
        mkdir -p "$folder"
        tar --extract --file "$archive" --directory "$folder" --preserve-permissions
        sync --file-system "$folder"
    fi
    if [ -f "$archive" ]; then
        rm "$archive"
        sync "$(dirname "$archive")"
    fi
    rm -f "$folder/$mark"
    ;;
*)
    echo "Usage: $0 save|restore FOLDER ARCHIVE" >&2
    exit 2
    ;;
esac
