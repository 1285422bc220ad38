# shellcheck shell=bash disable=SC2154

# shellcheck source=/dev/null
. "$checkout/deploy/setup.d/frameworks.sh"
