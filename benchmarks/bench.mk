.PHONY: bench

bench: $(INSTALLED) | $(UV) ## Measure speed beside LiteLLM and Aegra; ARGS="--help" lists the parts
	UV=$(UV) $(BIN)/python -m benchmarks $(ARGS)
