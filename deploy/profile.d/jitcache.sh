# shellcheck shell=sh
# Turns jitcache on in every login shell but root's. To use it, link it into /etc/profile.d/.
if [ "$(id -u)" != 0 ] && command -v jitcache >/dev/null; then
  eval "$(jitcache env --site 2>/dev/null)"
fi
