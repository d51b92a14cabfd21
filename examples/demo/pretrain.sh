# Pretends to be a job that needs a fast GPU.
[ "$SHUNTER_KIND" = h100 ] && pause=0.1 || pause=0.5
for step in 1 2 3 4 5 6 7 8 9 10; do sleep $pause; echo "step $step/10"; done
