"""The pictures in docs/, and the measurements that they are drawn from."""
