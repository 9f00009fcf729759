#!/bin/sh
# Usage: find_python.sh VERSION
# Print the path of a Python interpreter of VERSION, such as 3.13. If none is installed, uv downloads one.
set -eu
version=$1
uv=build/uv/bin/uv  # the Makefile installs it

# In the project's directory, pyenv offers only the version in .python-version; elsewhere, only its default.
for directory in . /; do
  (cd "$directory" && "python$version" -c 'import sys; print(sys.executable)') 2> /dev/null && exit
done

$uv python find --system "$version" 2> /dev/null && exit
$uv python install --no-bin "$version" >&2
$uv python find --system "$version"
