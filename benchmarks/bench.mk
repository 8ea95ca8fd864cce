.PHONY: bench

bench: $(INSTALLED) | $(UV) ## Measure speed beside the peers; ARGS="--help" lists the parts
	UV=$(UV) $(BIN)/python -m benchmarks $(ARGS)
