# Turns jitcache on in every login shell but root's. To use it, link it into /etc/fish/conf.d/.
if status is-login; and not fish_is_root_user; and command --query jitcache
    jitcache env --site --shell fish 2>/dev/null | source
end
