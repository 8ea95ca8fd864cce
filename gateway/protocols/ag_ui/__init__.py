"""AG-UI, the protocol between agents and front ends such as CopilotKit."""
