"""What a customer's earlier choices say about the next one."""
