# Turns jitcache on in every login shell but root's. To use it, link it into /etc/profile.d/, or on
# Debian into /etc/csh/login.d/.
if ( $uid != 0 ) then
  eval "`sh -c 'jitcache env --site --shell csh 2>/dev/null'`"
endif
