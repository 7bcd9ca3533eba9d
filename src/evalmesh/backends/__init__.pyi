from .threads import ThreadPoolBackend as ThreadPoolBackend
from .threads import ThreadPoolConfig as ThreadPoolConfig
from .urls import from_url as from_url
