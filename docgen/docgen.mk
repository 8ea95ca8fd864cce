.PHONY: reference

reference: $(INSTALLED) ## Generate docs/reference from the code
	@$(BIN)/python -m docgen
