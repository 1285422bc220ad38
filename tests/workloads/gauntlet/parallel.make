# Compiles and builds in parallel, through the job server.
all: 1.out 2.out 3.out 4.out 5.out 6.out
	@cat $^ && rm $^

%.out:
	@cc -fsyntax-only -x c v.h
	@$(PROGRAM) >$@ 2>&1; echo status $$? >>$@
