.PHONY: chaos

chaos: $(INSTALLED) ## Kill, pause and wipe things under load, and check every turn
	$(BIN)/python -m tests.chaos $(ARGS)
