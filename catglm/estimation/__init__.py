"""The final fit: coefficients, their covariance and information criteria."""
