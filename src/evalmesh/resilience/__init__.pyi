from .backend import ResilientBackend as ResilientBackend
from .config import CircuitBreakerConfig as CircuitBreakerConfig
from .config import RateLimitConfig as RateLimitConfig
from .config import ResilienceConfig as ResilienceConfig
from .config import RetryConfig as RetryConfig
