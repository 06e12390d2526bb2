"""The Scrapy project that fetches access logs and catalogues."""
